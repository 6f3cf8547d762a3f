agent: researcher
description: Find out who discovered the moon {moon}, and when.
inputs:
  moon: {type: string, minLength: 1, maxLength: 40}
outcomes:
  # The editor has no tools. These fields must come from a call that the researcher made.
  found:
    output: {planet: string, discoverer: string, year: integer}
    evidence:
      planet: look_up.planet
      discoverer: look_up.discoverer
      year: look_up.year
    template: "{moon}, a moon of {planet}, was discovered by {discoverer} in {year}."
  not_listed:
    refusal: look_up.refused
    template: "The almanac has no entry for {moon}."
