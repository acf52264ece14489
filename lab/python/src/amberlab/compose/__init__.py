"""Compose files as ranges.

`files` reads and merges them, `service` says what each key comes to, `topology` makes the range, and `startup` starts
the services in it. Only `startup` needs a server. A key that cannot be honoured becomes a `Note`, never a silence.
"""
