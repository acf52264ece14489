name: test
agent: {script: [sleep 60]}