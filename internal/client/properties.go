package client

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"

	"github.com/varvelog/varve/base/certs"
)

// Properties are what a client.properties file says about a connection.
type Properties struct {
	// Brokers is empty if the file names none.
	Brokers string
	// Protocol is the file's security.protocol in capitals, or empty if it leaves TLS and logins open.
	Protocol string
	Security Security
}

// ReadProperties reads the connection's settings from a client.properties file, in the names of Java or of librdkafka.
// Other settings are ignored. No error quotes a line, because it may hold a password.
func ReadProperties(path string) (p Properties, err error) {
	values, err := loadProperties(path)
	if err != nil {
		return p, err
	}
	file := &settings{values: values}
	// As in Java, a listener's name may stand before an address, and security.protocol overrules it.
	servers := file.get("bootstrap.servers", "metadata.broker.list")
	p.Brokers = listenerName.ReplaceAllString(servers, "")
	_, implied := SplitProtocol(servers)
	p.Protocol = cmp.Or(strings.ToUpper(file.get("security.protocol")), implied)
	p.Security, err = file.security(p.Protocol)
	if err = cmp.Or(file.err, err); err != nil {
		return Properties{}, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

var (
	listenerName = regexp.MustCompile(`[\w.%-]*://`)
	securePrefix = regexp.MustCompile(`(?i)\b(SASL_PLAINTEXT|SASL_SSL|SSL)://`)
)

// SplitProtocol removes SSL://, SASL_SSL:// and SASL_PLAINTEXT:// from a list of brokers, and returns the first of
// those protocols in capitals.
func SplitProtocol(list string) (brokers, protocol string) {
	if match := securePrefix.FindStringSubmatch(list); match != nil {
		protocol = strings.ToUpper(match[1])
	}
	return securePrefix.ReplaceAllString(list, ""), protocol
}

// loadProperties reads a file in UTF-8, as editors save it, or in ISO-8859-1, as Java does.
func loadProperties(path string) (map[string]string, error) {
	text, err := certs.ReadText(path)
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return nil, fmt.Errorf("%s is not text in UTF-8 or ISO-8859-1; save it as one of those", path)
	}
	loader := properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}
	if utf8.Valid(text) {
		loader.Encoding = properties.UTF8
	}
	loaded, err := loader.LoadBytes([]byte(lineEnds.Replace(string(text)) + "\n\n"))
	if err != nil {
		return nil, fmt.Errorf(
			`%s is not a properties file; a backslash, as in a Windows path, must be written \\`, path)
	}
	return loaded.Map(), nil
}

// lineEnds makes every line end in LF. The library would take a backslash before CR LF for an escaped CR.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// settings are those of one file. Only the ones that are asked for are expanded, so that a reference which
// only Java can follow does no harm in a setting that is ignored.
type settings struct {
	values map[string]string
	// err is the first failure to expand a value.
	err error
}

// get returns the first of the settings that has a value, trimmed as Kafka trims it.
func (file *settings) get(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(file.values[name]); value != "" {
			return strings.TrimSpace(file.expand(name, value))
		}
	}
	return ""
}

// has reports whether any of the settings has a value.
func (file *settings) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.TrimSpace(file.values[name]) != "" })
}

func (file *settings) security(protocol string) (s Security, err error) {
	switch protocol {
	case "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL":
	case "":
		trusts := file.has("ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location")
		if trusts || file.has("sasl.jaas.config", "sasl.username") {
			return s, errors.New("it has settings of TLS or SASL but no security.protocol; " +
				"add security.protocol=SASL_SSL, SASL_PLAINTEXT or SSL")
		}
	default:
		return s, errors.New("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, " +
			"with no quotes or comment on its line")
	}
	if s.TLS = strings.HasSuffix(protocol, "SSL"); s.TLS {
		file.readStores(&s)
	}
	if !strings.HasPrefix(protocol, "SASL") {
		return s, nil
	}
	s.Mechanism = file.get("sasl.mechanism", "sasl.mechanisms")
	var module string
	if file.has("sasl.jaas.config") {
		module, s.User, s.Password, err = file.readJAAS()
	} else {
		s.User, s.Password = file.get("sasl.username"), file.get("sasl.password")
	}
	if s.Mechanism == "" && strings.HasSuffix(module, "PlainLoginModule") {
		s.Mechanism = "PLAIN"
	} else if s.Mechanism == "" && s.User != "" {
		s.Mechanism = "SCRAM-SHA-512"
	}
	return s, err
}

// readJAAS expands each option after the entry is parsed, so that a password may hold quotes and backslashes.
func (file *settings) readJAAS() (module, user, password string, err error) {
	const name = "sasl.jaas.config"
	entry := strings.TrimSpace(file.values[name])
	options, ok := jaasOptions(entry)
	if ok {
		user, password = file.expand(name, options["username"]), file.expand(name, options["password"])
	} else {
		entry = file.get(name) // The whole entry may be a reference.
		options, ok = jaasOptions(entry)
		user, password = options["username"], options["password"]
	}
	// If a backslash is missing at the end of a line, the options on the next lines look like settings of their own.
	if !ok || file.has("username", "password") {
		return "", "", "", errJAAS
	}
	return strings.Fields(entry)[0], user, password, nil
}

func (file *settings) readStores(s *Security) {
	s.Trust = Store{
		Path:     file.get("ssl.truststore.location", "ssl.ca.location"),
		PEM:      file.get("ssl.truststore.certificates", "ssl.ca.pem"),
		Password: file.get("ssl.truststore.password"),
	}
	s.Cert = Store{
		Path:        file.get("ssl.keystore.location", "ssl.certificate.location"),
		PEM:         file.get("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
		Password:    file.get("ssl.keystore.password"),
		KeyPassword: file.get("ssl.key.password"),
	}
	s.Key = s.Cert
	s.Key.Path = cmp.Or(file.get("ssl.key.location"), s.Cert.Path)
	s.Key.PEM = file.get("ssl.keystore.key", "ssl.key.pem")
	algorithm, given := file.values["ssl.endpoint.identification.algorithm"]
	s.AnyHostName = given && (strings.TrimSpace(algorithm) == "" || strings.TrimSpace(algorithm) == "none")
}

const (
	jaasModule = `^[\w.$]+\s+(?i:required|requisite|sufficient|optional)`
	jaasOption = `\s+([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s"';“”‘’]+))`
)

var (
	jaasEntry    = regexp.MustCompile(jaasModule + `(?:` + jaasOption + `)*\s*;?$`)
	jaasOptionAt = regexp.MustCompile(jaasOption)
	jaasEscape   = regexp.MustCompile(`\\(.)`)
)

var errJAAS = errors.New(`sasl.jaas.config must read like: org.apache.kafka.common.security.scram.ScramLoginModule ` +
	`required username="NAME" password="PASSWORD"; with straight quotes, ` +
	`and a backslash at the very end of each line but its last`)

// jaasOptions reads a JAAS entry: a class, a flag, and NAME="VALUE" pairs.
func jaasOptions(entry string) (map[string]string, bool) {
	options := map[string]string{}
	for _, option := range jaasOptionAt.FindAllStringSubmatch(entry, -1) {
		options[option[1]] = jaasEscape.ReplaceAllString(option[2]+option[3], "$1") + option[4]
	}
	return options, jaasEntry.MatchString(entry)
}
