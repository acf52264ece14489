// Package grafana holds the tests of what `make grafana` builds: the plugin, its
// dashboards and their provisioning.
//
// The back end is in datasource and macro, the editors in src, the dashboards
// in boards, and the files for Compose and provisioning in deploy.
package grafana
