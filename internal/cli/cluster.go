package cli

import (
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
)

func clusterCommand() *cli.Command {
	return &cli.Command{
		Name:        "cluster",
		Usage:       "describe the cluster, or lower the security that it requires",
		Subcommands: []*cli.Command{clusterDescribeCommand(), stopRequiringCommand()},
	}
}

func clusterDescribeCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:        "describe",
		Usage:       "show the brokers and how many partitions each leads",
		Description: withExamples("", "varve cluster describe --brokers varve.example.com:9092"),
		Flags:       []cli.Flag{jsonFlag()},
	}, func(c *cli.Context, cluster *client.Client) error {
		overview, err := cluster.DescribeCluster(c.Context)
		if err != nil {
			return err
		}
		return show(c, overview, func(p *page) {
			p.table("CLUSTER", "BROKERS", "TOPICS", "PARTITIONS")
			p.row(overview.ID, len(overview.Brokers), overview.Topics, overview.Partitions)
			p.table("BROKER", "ADDRESS", "RACK", "LEADS")
			for _, b := range overview.Brokers {
				p.row(b.ID, b.Address, b.Rack, b.Leads)
			}
		})
	})
}
