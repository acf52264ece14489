# Grafana and ClickHouse for one lab, on loopback. `make grafana` puts random passwords in .env, beside this file.
name: amberlab

services:
  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    restart: unless-stopped
    ports:
      - 127.0.0.1:9000:9000
    environment:
      # Naming a user removes the user "default", which has no password.
      CLICKHOUSE_DB: amberlab
      CLICKHOUSE_USER: amberlab
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_WRITER_PASSWORD:?set it in .env}
      CLICKHOUSE_READER_PASSWORD: ${CLICKHOUSE_READER_PASSWORD:?set it in .env}
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./clickhouse/reader.xml:/etc/clickhouse-server/users.d/reader.xml:ro
    ulimits:
      nofile: 262144
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      retries: 24

  grafana:
    image: grafana/grafana:13.2.3
    restart: unless-stopped
    depends_on:
      clickhouse:
        condition: service_healthy
    ports:
      - 127.0.0.1:3000:3000
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?set it in .env}
      GF_PLUGINS_ALLOW_LOADING_UNSIGNED_PLUGINS: amberlab-datasource
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/amberlab-fleet.json
      # Nothing here needs the internet.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      AMBERLAB_SOURCE: clickhouse
      AMBERLAB_ADDRESS: clickhouse://clickhouse:9000/amberlab
      AMBERLAB_USER: grafana
      AMBERLAB_PASSWORD: ${CLICKHOUSE_READER_PASSWORD:?set it in .env}
    volumes:
      - grafana:/var/lib/grafana
      - ./plugins/amberlab-datasource:/var/lib/grafana/plugins/amberlab-datasource:ro
      - ./provisioning:/etc/grafana/provisioning:ro
      - ./dashboards:/etc/grafana/dashboards:ro

volumes:
  clickhouse:
  grafana:
