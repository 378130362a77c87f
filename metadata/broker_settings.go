package metadata

import "time"

// BrokerSettings are the flags of one broker that the others go by, so that
// brokers may differ in them while they are restarted one at a time. The JSON
// is stored in sessions.settings. A broker of the first release has none.
type BrokerSettings struct {
	// Protocols has Kafka's name for what each listener speaks, such as SASL_SSL.
	Protocols []string `json:"protocols"`
	// PeerTLS says that its peer listener speaks TLS.
	PeerTLS    bool          `json:"peer_tls"`
	InlineRate int64         `json:"inline_rate"`
	Lease      time.Duration `json:"lease_ns"`
	GCGrace    time.Duration `json:"gc_grace_ns"`
}

// longestGraceSQL is the longest of $1 and the --gc-grace of every running
// broker. Each counts on an object staying that long for its own reads.
const longestGraceSQL = `greatest($1::interval,
    (SELECT max((settings->>'gc_grace_ns')::bigint) / 1000 * interval '1 microsecond' FROM sessions WHERE NOT fenced))`
