package api

import (
	"hash/maphash"
	"regexp"
	"strconv"
	"strings"

	"github.com/varvelog/varve/metadata/model"
)

// maxKeptClientID bounds what a connection keeps of its client id.
const maxKeptClientID = 200

// Claims are what a client's requests say about who and where it is. Nothing checks them, so they decide which way its
// bytes take, and never what it may do.
type Claims struct {
	// ClientID is the start of its latest client id.
	ClientID string
	// Zone is what follows a zone's key in the client id. Streams and Connect append to a client id, so this may go on
	// beyond the zone's name.
	Zone string
	// Rack is the client.rack of its latest Fetch.
	Rack string

	clientIDHash uint64
}

// zoneInClientID finds Varve's key, and those that clients were given for WarpStream, AutoMQ and Inkless.
var zoneInClientID = regexp.MustCompile(
	`(?i:(?:^|[^a-z0-9])(?:varve|ws|warpstream|automq|diskless)_az)\s*=\s*([[:alnum:]][[:alnum:]._-]*)`)

var clientIDSeed = maphash.MakeSeed()

// Claims returns what the client has said so far.
func (c *Client) Claims() Claims {
	if claims := c.claims.Load(); claims != nil {
		return *claims
	}
	return Claims{}
}

// NoteClientID reads the client id of a request. Only the connection's reader may call it.
func (c *Client) NoteClientID(id string) {
	hash := maphash.String(clientIDSeed, id)
	if c.Claims().clientIDHash == hash {
		return
	}
	claims := c.Claims()
	claims.clientIDHash, claims.ClientID, claims.Zone = hash, startOf(id, maxKeptClientID), ""
	if found := zoneInClientID.FindStringSubmatch(id); found != nil {
		claims.Zone = startOf(found[1], model.MaxZoneLength+1)
	}
	c.claims.Store(&claims)
}

// NoteRack reads the rack of a Fetch request. Only the connection's reader may call it.
func (c *Client) NoteRack(rack string) {
	if rack = strings.TrimSpace(rack); !model.ValidZone(rack) {
		rack = ""
	}
	if c.Claims().Rack != rack {
		claims := c.Claims()
		claims.Rack = strings.Clone(rack)
		c.claims.Store(&claims)
	}
}

func startOf(text string, bytes int) string { return strings.Clone(text[:min(len(text), bytes)]) }

// Habits are the ways of a client's library that the answers to it must allow for.
type Habits struct {
	// MergesBrokers says that it takes two nodes for one if their addresses are equal strings, and then stalls.
	// librdkafka does so before version 2.10.
	MergesBrokers bool
	// ChecksReplicas says that it follows a preferred replica only to a node in the partition's replica list.
	ChecksReplicas bool
}

var librdkafkaVersion = regexp.MustCompile(`rdkafka-(\d+)\.(\d+)`)

// HabitsOf knows a library by the name and version that it gives in ApiVersions. librdkafka's bindings give names of
// their own, and only some of them add librdkafka's version to theirs.
func HabitsOf(name, version string) Habits {
	if name == "librdkafka" {
		version = name + "-" + version
	}
	if found := librdkafkaVersion.FindStringSubmatch(version); found != nil {
		major, _ := strconv.Atoi(found[1])
		minor, _ := strconv.Atoi(found[2])
		return Habits{MergesBrokers: major < 2 || major == 2 && minor < 10}
	}
	return Habits{
		MergesBrokers:  strings.Contains(name, "rdkafka") || strings.HasPrefix(name, "confluent-kafka"),
		ChecksReplicas: name == "apache-kafka-java",
	}
}
