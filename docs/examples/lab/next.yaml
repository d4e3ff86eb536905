study: opt minimize
inputs:
  temperature: {low: 150, high: 200, step: 1}
  time: {low: 1, high: 5, step: 0.1}
model: {external: true, outputs: [strength, cost]}
objectives: [strength, cost]
maximize: [strength]
constraints: [temperature + 10*time <= 225]
reuse: [synthetic-done.csv]
batch: 4
max_evaluations: 12
