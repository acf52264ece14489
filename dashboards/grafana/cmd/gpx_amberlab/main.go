// Command gpx_amberlab is the back end of the Grafana plugin. Grafana starts it.
package main

import (
	"os"

	sdk "github.com/grafana/grafana-plugin-sdk-go/backend/datasource"
	"github.com/grafana/grafana-plugin-sdk-go/backend/log"

	"amberlab/dashboards/grafana/datasource"
)

func main() {
	if err := sdk.Manage(datasource.PluginID, datasource.New, sdk.ManageOpts{}); err != nil {
		log.DefaultLogger.Error("serve Grafana", "error", err)
		os.Exit(1)
	}
}
