from clbench import Strategy, Traits


class Pupil(Strategy):
    traits = Traits(kinds=("classification",))

    def penalty(self, model, output, ctx):
        return (output.features - ctx.teacher().embed(ctx.batch.inputs)).square().mean()
