package cli

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/broker"
)

// brokerFlags are the flags that serve and dev share. finishConfig reads those that have no variable here.
func brokerFlags(config *broker.Config) []cli.Flag {
	return slices.Concat(addressFlags(config), tuningFlags(config), topicDefaultFlags(config), logFlags(config),
		consoleFlags(&config.Console), limitFlags(config), securityFlags(&config.Security))
}

func addressFlags(config *broker.Config) []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{
			Name:  "listen",
			Value: cli.NewStringSlice(config.Listen...),
			Usage: "`HOST:PORT` for Kafka clients, after SSL://, SASL_SSL:// or SASL_PLAINTEXT:// if wanted; " +
				"may be repeated",
		},
		byDefault("as --listen", listFlag("advertise", "`HOST:PORT` that clients are told, one for each --listen")),
		textVar(&config.HTTP, "http", "`HOST:PORT` for the console, /metrics, /healthz and /readyz"),
		byDefault("a free port beside the first --listen",
			textVar(&config.PeerListen, "peer-listen", "`HOST:PORT` for connections from other brokers")),
		byDefault("as --peer-listen",
			textVar(&config.PeerAdvertise, "peer-advertise", "`HOST:PORT` that other brokers are told")),
		textVar(&config.Zone, "zone", "`NAME` of the broker's zone, which keeps heavy traffic inside it"),
		textVar(&config.Node.URL, "zone-from-node",
			"`URL` of the broker's node in Kubernetes's API, whose zone label is used if there is no --zone"),
		textVar(&config.Node.Credentials, "kubernetes-credentials",
			"`DIR` with the token and the ca.crt for --zone-from-node"),
	}
}

func tuningFlags(config *broker.Config) []cli.Flag {
	return []cli.Flag{
		durationVar(&config.Log.CheckpointInterval, "checkpoint-interval",
			"longest `TIME` before records are uploaded as segments"),
		sizeVar(&config.Log.InlineRate, "journal-inline-rate",
			"`SIZE` a second that the whole cluster may commit inside Postgres; 0 keeps records out of it"),
		byDefault("--bucket", listFlag("journal-bucket", "`URL` of a faster bucket for the journal of heavy traffic, "+
			"such as one of S3 Express; may be repeated, and each object then goes to two")),
		durationVar(&config.CompactionInterval, "compaction-interval",
			"`TIME` between background sweeps of the bucket"),
		durationVar(&config.GCGrace, "gc-grace", "`TIME` for which an object stays after its last use"),
		durationVar(&config.Lease, "lease", "`TIME` after which a silent broker is replaced"),
		durationVar(&config.Groups.InitialDelay, "group-initial-delay",
			"`TIME` for which a new classic group waits for more members"),
		sizeVar(&config.Log.DiskBytes, "disk-budget", "`SIZE` of local disk for hot segments"),
		sizeVar(&config.Log.CacheBytes, "cache-size", "`SIZE` of memory for blocks read from the bucket"),
		sizeVar(&config.CompactionMemory, "compaction-memory",
			"`SIZE` of memory for the keys of one pass of key compaction"),
		sizeVar(&config.Log.BufferBytes, "produce-buffer", "`SIZE` of memory for records that await their commit"),
		sizeVar(&config.Log.ProducerBytes, "producer-memory",
			"`SIZE` of memory for what partitions remember of idempotent producers"),
	}
}

func topicDefaultFlags(config *broker.Config) []cli.Flag {
	return []cli.Flag{
		switchVar(&config.Gateway.AutoCreateTopics, "auto-create-topics",
			"create a topic when a client first asks for it"),
		countVar(&config.Gateway.DefaultPartitions, "default-partitions",
			"`COUNT` of partitions for a topic created without one"),
		customVar((*retentionFlag)(&config.Gateway.DefaultRetentionMs), "default-retention",
			"`TIME` for which a new topic without retention.ms keeps its records"),
	}
}

func logFlags(config *broker.Config) []cli.Flag {
	return []cli.Flag{
		textVar(new("text"), "log-format", "`FORMAT` of the log: text or json"),
		textVar(new("info"), "log-level", "least `LEVEL` that is logged: debug, info, warn or error"),
		switchVar(&config.Profiling, "pprof", "serve Go's profiles at /debug/pprof/ on --http, with no login"),
	}
}

func consoleFlags(console *broker.Console) []cli.Flag {
	return []cli.Flag{
		switchVar(&console.On, "console", "serve the web console on --http; --console=false turns it off"),
		listFlag("console-host", "host `NAME` that the console answers to, besides localhost, IP addresses and "+
			"those of --advertise; may be repeated"),
		switchVar(&console.OpenRecords, "console-open-records",
			"show records in the console with no login even if --http is beyond loopback"),
	}
}

func limitFlags(config *broker.Config) []cli.Flag {
	return []cli.Flag{
		countVar(&config.Admission.MaxConnections, "max-connections", "most client connections, as a `COUNT`"),
		countVar(&config.Admission.MaxPerAddress, "max-connections-per-address",
			"most connections from one IP address, as a `COUNT`"),
		durationVar(&config.Gateway.LoginTimeout, "login-timeout",
			"`TIME` in which a new connection must finish its SASL login"),
		durationVar(&config.Gateway.FrameTimeout, "frame-timeout",
			"`TIME` in which a request, once begun, must arrive whole"),
		durationVar(&config.Gateway.IdleTimeout, "idle-timeout",
			"`TIME` without a request after which a connection is closed"),
		listFlag("proxy-protocol-from", "`NETWORK` of load balancers, such as 10.0.0.0/24, whose connections begin "+
			"with a PROXY header, or 9094=10.0.0.0/24 for only the listener on that port; may be repeated"),
	}
}

func securityFlags(s *broker.Security) []cli.Flag {
	s.OAuth.UserClaim = "sub"
	s.AdminUser = "admin"
	return []cli.Flag{
		listFlag("tls-cert",
			"PEM `FILE` of the broker's certificate chain, read again when it changes; may be repeated"),
		listFlag("tls-key", "PEM `FILE` of the private key, one for each --tls-cert"),
		textVar(&s.TLS.ClientCA, "tls-client-ca",
			"PEM `FILE` of the authorities whose certificates the clients of SSL:// listeners must show"),
		switchVar(&s.CommonNames, "tls-common-names",
			"name a certificate's principal by its common name, not by its whole subject"),
		byDefault("true if a --listen has TLS", switchVar(&s.PeerTLS, "peer-tls", "use TLS between brokers")),
		switchVar(&s.HTTPTLS, "http-tls", "serve --http over TLS"),
		byDefault("all that are set up", listFlag("sasl-mechanisms", "`NAMES` of the SASL mechanisms to offer")),
		durationVar(&s.SessionLifetime, "sasl-session-lifetime",
			"`TIME` after which a client must log in again; 0 is never"),
		textVar(&s.OAuth.JWKSURL, "oauth-jwks-url", "`URL` of the keys that sign OAUTHBEARER tokens"),
		textVar(&s.OAuth.Issuer, "oauth-issuer", "`TEXT` that a token's iss claim must be"),
		textVar(&s.OAuth.Audience, "oauth-audience", "`TEXT` that a token's aud claim must hold"),
		textVar(&s.OAuth.UserClaim, "oauth-user-claim", "`CLAIM` of a token that names the user"),
		textVar(&s.AdminUser, "admin-user", "`NAME` of the first administrator, a super user"),
		textFlag("admin-password", "`PASSWORD` with which the administrator is created, if there is no such user"),
		textFlag("admin-password-file", "`FILE` that holds --admin-password"),
		switchVar(&s.ACLs, "acls", "refuse whatever no ACL allows"),
		customVar(new(repeated), "super-user",
			"`PRINCIPAL` that may do everything, such as User:alice; repeat it, or separate several with semicolons"),
	}
}
