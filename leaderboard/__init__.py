"""The Streamlit app, and the results that it comes with. Nothing here imports torch."""
