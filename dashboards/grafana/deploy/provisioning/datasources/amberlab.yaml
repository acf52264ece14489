# Grafana fills these in from its environment. The source is serve, with a key, or clickhouse, with a user and a password.
apiVersion: 1
datasources:
  - name: amberlab
    uid: amberlab
    type: amberlab-datasource
    access: proxy
    jsonData:
      source: $AMBERLAB_SOURCE
      address: $AMBERLAB_ADDRESS
      user: $AMBERLAB_USER
    secureJsonData:
      key: $AMBERLAB_KEY
      password: $AMBERLAB_PASSWORD
