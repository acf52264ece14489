<!-- Grafana's user. With this one grant it cannot write, or use the table functions for files, URLs and other servers. -->
<clickhouse>
  <profiles>
    <grafana>
      <readonly>1</readonly>
      <max_execution_time>30</max_execution_time>
      <max_memory_usage>2147483648</max_memory_usage>
      <max_result_bytes>134217728</max_result_bytes>
    </grafana>
  </profiles>
  <users>
    <grafana>
      <password from_env="CLICKHOUSE_READER_PASSWORD"/>
      <networks>
        <ip>::/0</ip>
      </networks>
      <profile>grafana</profile>
      <grants>
        <query>GRANT SELECT ON amberlab.*</query>
      </grants>
    </grafana>
  </users>
</clickhouse>
