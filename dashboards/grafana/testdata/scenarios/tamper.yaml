name: tamper
user: root
agent:
  script:
    - kill -STOP 1
