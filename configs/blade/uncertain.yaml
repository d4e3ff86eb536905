# What is known of the blade in service. The steps include this file.
seed: 1
inputs:
  t_coat: {dist: normal, mean: 0.0003, std: 0.000024, low: 0.00015}
  k_coat: {dist: lognormal, mean: 1.0, std: 0.15}
  k_metal: {dist: normal, mean: 22, std: 0.5}
  h_gas: {dist: lognormal, mean: 3000, std: 300}
  h_cool: {dist: lognormal, mean: 3500, std: 350}
  T_gas: {dist: normal, mean: 1650, std: 15}
  T_cool: {dist: normal, mean: 750, std: 4}
model: {fem: blade.yaml}
