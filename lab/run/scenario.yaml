name: test
agent: {script: [sleep 600]}