sleep: 1
