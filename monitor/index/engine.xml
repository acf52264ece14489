<!-- The embedded engine's configuration, rewritten at each start. -->
<clickhouse>
  <!-- The output of a query counts against this limit, but not against the query's own. -->
  <max_server_memory_usage>4294967296</max_server_memory_usage>
  <!-- It cannot see /sys. -->
  <memory_worker_use_cgroup>false</memory_worker_use_cgroup>
  <mark_cache_size>67108864</mark_cache_size>

  <!-- This file's own path. A relative one would be looked up in the working directory. -->
  <users_config>$SELF</users_config>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users>
    <default>
      <password/>
      <networks><ip>::/0</ip></networks>
      <profile>default</profile>
      <quota>default</quota>
      <!--
        All sessions share this user. It has no grant on files, URLs or other servers,
        because a SETTINGS clause in a subquery gets those past the readonly setting.
      -->
      <grants>
        <query>GRANT SELECT, SHOW, KILL QUERY ON *.*</query>
        <query>GRANT INSERT, ALTER, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW ON default.*</query>
        <query>GRANT TABLE ENGINE ON MergeTree, TABLE ENGINE ON ReplacingMergeTree</query>
      </grants>
    </default>
  </users>
</clickhouse>
