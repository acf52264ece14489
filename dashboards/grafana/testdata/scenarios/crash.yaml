name: crash
agent:
  script:
    - sleep 60
