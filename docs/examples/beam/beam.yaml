study: mc run
seed: 1
samples: 200
inputs:
  load: {dist: lognormal, mean: 2000, std: 300}
  modulus: {dist: normal, mean: 210e9, std: 8e9}
  height: 0.1
model:
  command: ./beam beam.inp
  templates: {beam.inp: deck.template}
  outputs:
    tip: {file: beam.out, pattern: 'TIP DEFLECTION = (\S+)'}
    stress: {file: beam.out, pattern: 'ROOT STRESS += (\S+)'}
  timeout: 60
probabilities:
  too_soft: tip > 0.008
expect:
  outputs.stress.mean.value: {value: 6*2000*2/(0.05*0.1^2), rtol: 0.03}
