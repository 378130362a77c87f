package client

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"

	"github.com/varvelog/varve/internal/certs"
)

// ReadProperties reads the connection's settings from a client.properties file,
// in the names of Java or of librdkafka. Other settings are ignored. No error
// quotes a line, which may hold a password.
func ReadProperties(path string) (brokers string, s Security, err error) {
	text, err := certs.ReadText(path)
	if err != nil {
		return "", s, err
	}
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return "", s, fmt.Errorf("%s is not UTF-8 text; save it as that", path)
	}
	loaded, err := (&properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}).LoadBytes([]byte(lineEnds.Replace(string(text)) + "\n\n"))
	if err != nil {
		return "", s, fmt.Errorf(`%s is not a properties file; a backslash, as in a Windows path, must be written \\`, path)
	}
	file := settings(loaded.Map())
	if s, err = file.security(); err != nil {
		return "", s, fmt.Errorf("%s: %w", path, err)
	}
	return file.get("bootstrap.servers", "metadata.broker.list"), s, nil
}

// The library takes a backslash before CR LF for an escaped CR.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

type settings map[string]string

// get returns the first of the settings that has a value, trimmed as Kafka trims it.
func (file settings) get(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(file[name]); value != "" {
			return value
		}
	}
	return ""
}

func (file settings) security() (s Security, err error) {
	protocol := strings.ToUpper(file.get("security.protocol"))
	jaas, user := file.get("sasl.jaas.config"), file.get("sasl.username")
	switch protocol {
	case "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL":
	case "":
		if jaas != "" || user != "" || file.get("ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location") != "" {
			return s, errors.New("it has settings of TLS or SASL but no security.protocol; add security.protocol=SASL_SSL, SASL_PLAINTEXT or SSL")
		}
	default:
		return s, errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, with no quotes or comment on its line")
	}
	if s.TLS = strings.HasSuffix(protocol, "SSL"); s.TLS {
		file.readStores(&s)
	}
	if !strings.HasPrefix(protocol, "SASL") {
		return s, nil
	}
	s.Mechanism, s.User, s.Password = file.get("sasl.mechanism", "sasl.mechanisms"), user, file.get("sasl.password")
	if jaas != "" {
		options, ok := jaasOptions(jaas)
		// A broken continuation leaves the options as settings of their own.
		if !ok || file.get("username", "password") != "" {
			return s, errJAAS
		}
		s.User, s.Password = options["username"], options["password"]
	}
	if s.Mechanism == "" {
		if s.Mechanism = "SCRAM-SHA-512"; strings.Contains(jaas, "PlainLoginModule") {
			s.Mechanism = "PLAIN"
		}
	}
	return s, nil
}

func (file settings) readStores(s *Security) {
	s.Trust = Store{
		Path: file.get("ssl.truststore.location", "ssl.ca.location"), PEM: file.get("ssl.truststore.certificates", "ssl.ca.pem"),
		Password: file.get("ssl.truststore.password"),
	}
	s.Cert = Store{Password: file.get("ssl.keystore.password"), KeyPassword: file.get("ssl.key.password")}
	s.Key = s.Cert
	s.Cert.Path, s.Cert.PEM = file.get("ssl.keystore.location", "ssl.certificate.location"), file.get("ssl.keystore.certificate.chain", "ssl.certificate.pem")
	s.Key.Path, s.Key.PEM = cmp.Or(file.get("ssl.key.location"), s.Cert.Path), file.get("ssl.keystore.key", "ssl.key.pem")
	algorithm, given := file["ssl.endpoint.identification.algorithm"]
	s.AnyHostName = given && (strings.TrimSpace(algorithm) == "" || strings.TrimSpace(algorithm) == "none")
}

const jaasOption = `\s+([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s"';“”‘’]+))`

var (
	jaasEntry    = regexp.MustCompile(`^[\w.$]+\s+(?i:required|requisite|sufficient|optional)(?:` + jaasOption + `)*\s*;?$`)
	jaasOptionAt = regexp.MustCompile(jaasOption)
	jaasEscape   = regexp.MustCompile(`\\(.)`)
)

var errJAAS = errors.New(`sasl.jaas.config must read like: org.apache.kafka.common.security.scram.ScramLoginModule required ` +
	`username="NAME" password="PASSWORD"; with straight quotes, and a backslash at the very end of each line but its last`)

// jaasOptions reads a JAAS entry: a class, a flag, and NAME="VALUE" pairs.
func jaasOptions(entry string) (map[string]string, bool) {
	options := map[string]string{}
	for _, option := range jaasOptionAt.FindAllStringSubmatch(entry, -1) {
		options[option[1]] = jaasEscape.ReplaceAllString(option[2]+option[3], "$1") + option[4]
	}
	return options, jaasEntry.MatchString(entry)
}
