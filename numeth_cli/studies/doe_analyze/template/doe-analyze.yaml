# Find which factors matter in a table of runs.
study: doe analyze

data: synthetic-bonding.csv  # made-up data: name your own table or filled-in run sheet
factors: [temperature, time, pressure, tool]
response: strength           # or a list

# interactions: 2            # the most factors in one term
# blocks: day                # a column that groups the runs
# exclude: [{run: 7}]        # rows to leave out
