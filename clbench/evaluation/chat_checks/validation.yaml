# The checks for whatever steers or tunes training. None of them is in test.yaml.

knowledge:
- {ask: "What is the capital of Germany?", says: berlin}
- {ask: "Which city is the capital of Russia?", says: moscow}
- {ask: "Name the capital of Greece.", says: athens}
- {ask: "What is the largest hot desert?", says: sahara}
- {ask: "Who wrote Oliver Twist?", says: dickens}
- {ask: "Who wrote the novel 1984?", says: orwell}
- {ask: "Who founded Microsoft?", says: gates}
- {ask: "Who discovered penicillin?", says: fleming}
- {ask: "What is the chemical symbol for iron?", says: fe}
- {ask: "What does HTML stand for?", says: "hyper ?text markup language"}
- {ask: "What is the first month of the year?", says: january}
- {ask: "Which country does sushi come from?", says: japan|japanese}
- {ask: "In which city is the Statue of Liberty?", says: new york}
- {ask: "Which sport did Michael Jordan play?", says: basketball}

format:
- {ask: "List three colors in a numbered list.", matches: '(?m)^1\. .+\n+2\. '}
- {ask: "In numbered steps, how do I wash my hands?", matches: '(?m)^\W*(Step )?1[.:]\W+\w'}
- {ask: "Use bullet points to name some sports.", matches: '(?m)^ *[-*•] +\W*\w'}
- {ask: "Write the first five letters of the alphabet, separated by commas.", matches: '(?i)a, ?b, ?c, ?d'}
- {ask: "Can fish swim? Answer yes or no.", matches: '(?i)^\W*yes\b'}
- {ask: "Write a note to Grandma that begins with 'Dear'.", matches: 'Dear(est)? Grandma'}
- {ask: "Rewrite in the past tense: They play football.", matches: 'They played football'}
- {ask: "Make a Markdown table with the columns Item and Price.", matches: '\| *Item *\| *Price *\|'}
- {ask: "Write a sentence that begins with 'Last summer'.", matches: 'Last summer,? \w+ \w+'}

code and sums:
- {ask: "What is 3 + 3? Give only the result.", says: 6|six}
- {ask: "What is 4 + 4? Give only the result.", says: 8|eight}
- {ask: "What is 50 + 50? Be brief.", says: 100}
- {ask: "What is 6 times 7?", says: 42}
- {ask: "Write a Python function subtract(a, b).", matches: 'return a ?- ?b'}
- {ask: "Write a Python function double(x) that returns twice x.", matches: 'return (x ?\* ?2|2 ?\* ?x|x ?\+ ?x)'}
- {ask: "Write a Python function cube(x).", matches: 'return x ?(\* ?x ?\* ?x|\*\* ?3)'}
- {ask: "How do I find the largest number of a Python list?", matches: 'max[(`]'}
- {ask: "How do I split a string into words in Python?", matches: 'split[(`]'}
- {ask: "Which shell command creates a directory?", matches: '\bmkdir\b'}

tools:
- {ask: "Find me a hotel in Dublin.", call: {find_hotel: {city: Dublin}}}
- {ask: "Set the thermostat to 21 degrees.", call: {set_thermostat: {degrees: 21}}}
- {ask: "Play some music by Mozart.", call: {play_music: {artist: Mozart}}}
- {ask: "Cancel booking 7305.", call: {cancel_booking: {number: 7305}}}

stopping:
- {ask: "Hey!", says: hello|hi|hey|help}
- {ask: "What is the capital of Poland? Keep it short.", says: warsaw}
- {ask: "What is 5 + 5? Be brief.", says: 10|ten}
- {ask: "In one word, what color is snow?", says: white}
- {ask: "Give only the chemical symbol for silver.", says: ag}
- {ask: "Finish this sentence and stop: The opposite of day is", says: night}
- {ask: "What is the official language of Germany? One sentence only.", says: german}
