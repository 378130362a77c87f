package bucket

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	schemeS3    = "s3"
	schemeMinIO = "minio"
	schemeFile  = "file"

	urlForms = "s3://BUCKET/PREFIX, minio://HOST:PORT/BUCKET/PREFIX or file:///PATH"
)

var optionsOf = map[string][]string{
	schemeS3:    {"region", "endpoint", "path-style", "ca", "kms-key", "storage-class", "checksum"},
	schemeMinIO: {"tls", "region", "ca", "kms-key", "storage-class", "checksum"},
	schemeFile:  {},
}

// directoryName matches the name of a directory bucket, such as journal--use1-az4--x-s3, and finds its zone.
var directoryName = regexp.MustCompile(`^.+--(.+)--x-s3$`)

// location is a bucket URL taken apart.
type location struct {
	scheme string
	name   string // the URL without its options, for messages
	folder string // file:// only

	bucket       string
	zone         string   // of a directory bucket, and empty for any other
	prefix       string   // empty, or ends with a slash
	endpoint     *url.URL // nil leaves the choice to the AWS SDK
	region       string
	pathStyle    bool // at an endpoint other than AWS's
	caFile       string
	kmsKey       string
	storageClass string
	checksum     bool
}

// parseLocation never quotes the URL whole in an error: it may hold a secret.
func parseLocation(raw string) (location, error) {
	raw = strings.TrimSpace(raw)
	if strings.Contains(raw, "@") && !strings.HasPrefix(raw, "file:") {
		return location{}, errors.New("the bucket URL must not hold credentials: " +
			"set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead")
	}
	parsed, err := url.Parse(raw)
	if err != nil {
		return location{}, fmt.Errorf("the bucket URL is malformed (%w): write %s", errors.Unwrap(err), urlForms)
	}
	if _, known := optionsOf[parsed.Scheme]; !known {
		return location{}, errors.New("the bucket URL must be " + urlForms)
	}
	if parsed.Fragment != "" {
		return location{}, errors.New("the bucket URL holds a #: write it as %23")
	}
	options, err := parseOptions(parsed)
	if err != nil {
		return location{}, err
	}
	where := location{scheme: parsed.Scheme, name: parsed.Scheme + "://" + parsed.Host + parsed.EscapedPath()}
	if parsed.Scheme == schemeFile {
		if parsed.Host != "" || parsed.Path == "" {
			return location{}, errors.New("a file bucket needs an absolute path, so three slashes: " +
				"file:///var/lib/varve/bucket")
		}
		where.folder = filepath.Clean(parsed.Path)
		return where, nil
	}
	if err := where.setPath(parsed); err != nil {
		return location{}, err
	}
	if err := where.setOptions(options); err != nil {
		return location{}, err
	}
	return where, nil
}

func parseOptions(parsed *url.URL) (url.Values, error) {
	options, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("the bucket URL's options are malformed: %w", err)
	}
	known := optionsOf[parsed.Scheme]
	for _, name := range slices.Sorted(maps.Keys(options)) {
		switch {
		case len(known) == 0:
			return nil, fmt.Errorf("unknown bucket option %q: %s:// takes none", name, parsed.Scheme)
		case !slices.Contains(known, name):
			return nil, fmt.Errorf("unknown bucket option %q: %s:// takes %s",
				name, parsed.Scheme, strings.Join(known, ", "))
		case len(options[name]) > 1:
			return nil, fmt.Errorf("bucket option %q is given twice", name)
		}
	}
	return options, nil
}

func (l *location) setPath(parsed *url.URL) error {
	path := strings.Trim(parsed.Path, "/")
	if l.scheme == schemeMinIO {
		l.endpoint = &url.URL{Scheme: "https", Host: parsed.Host}
		l.bucket, path, _ = strings.Cut(path, "/")
	} else {
		l.bucket = parsed.Host
		if parsed.Port() != "" {
			return errors.New("an s3:// URL starts with the bucket, not the server: " +
				"write s3://BUCKET/PREFIX?endpoint=http://HOST:PORT")
		}
	}
	if parsed.Host == "" || l.bucket == "" {
		return errors.New("the bucket URL names no bucket: write " + urlForms)
	}
	if match := directoryName.FindStringSubmatch(l.bucket); match != nil {
		l.zone = match[1]
	}
	if path != "" {
		if checkKey(path) != nil {
			return fmt.Errorf("the bucket prefix %q must be a plain path such as varve/prod", path)
		}
		l.prefix = path + "/"
	}
	return nil
}

func (l *location) setOptions(options url.Values) error {
	l.region = options.Get("region")
	l.caFile = options.Get("ca")
	l.kmsKey = options.Get("kms-key")
	l.storageClass = strings.ToUpper(options.Get("storage-class"))
	if archival(l.storageClass) {
		return fmt.Errorf("objects of storage class %s cannot be read without a restore: "+
			"use GLACIER_IR or a warmer class", l.storageClass)
	}
	if options.Has("endpoint") {
		endpoint, err := url.Parse(options.Get("endpoint"))
		if err != nil || endpoint.Host == "" || endpoint.User != nil ||
			(endpoint.Scheme != "http" && endpoint.Scheme != "https") {
			return errors.New(`bucket option "endpoint" must be http://HOST:PORT or https://HOST:PORT`)
		}
		l.endpoint = endpoint
	}
	var secure bool
	for name, setting := range map[string]*bool{"tls": &secure, "path-style": &l.pathStyle, "checksum": &l.checksum} {
		*setting = true
		if options.Has(name) {
			var err error
			if *setting, err = strconv.ParseBool(options.Get(name)); err != nil {
				return fmt.Errorf("bucket option %q must be true or false", name)
			}
		}
	}
	if !secure {
		l.endpoint.Scheme = "http"
	}
	return nil
}

// checkDirectory refuses what a directory bucket cannot do.
func (l location) checkDirectory() error {
	switch {
	case l.scheme != schemeS3:
		return fmt.Errorf("a directory bucket needs an s3:// URL: write s3://%s/PREFIX?region=REGION", l.bucket)
	case l.kmsKey != "":
		return errors.New(`a directory bucket takes no option "kms-key": make that key the bucket's default instead`)
	case !slices.Contains([]string{"", "EXPRESS_ONEZONE", "ONEZONE_IA"}, l.storageClass):
		return fmt.Errorf(`a directory bucket has no storage class %s: leave out the option "storage-class"`,
			l.storageClass)
	}
	return nil
}

// RequireApart returns an error if two URLs show by their text alone that they are not separate places: they are the
// same, one lies inside the other, or both are directory buckets of one zone.
func RequireApart(oneURL, otherURL string) error {
	one, err := parseLocation(oneURL)
	if err != nil {
		return err
	}
	other, err := parseLocation(otherURL)
	switch {
	case err != nil:
		return err
	case one.path() == other.path():
		return fmt.Errorf("%s is given twice", one.name)
	case strings.HasPrefix(one.path(), other.path()) || strings.HasPrefix(other.path(), one.path()):
		return fmt.Errorf("%s and %s overlap: give each a prefix that is not inside the other's", one.name, other.name)
	case one.zone != "" && one.zone == other.zone:
		return fmt.Errorf("%s and %s would be lost together, since both are in the zone %s: name one in each zone",
			one.name, other.name, one.zone)
	}
	return nil
}

// path returns what the full names of all its objects start with.
func (l location) path() string {
	if l.scheme == schemeFile {
		return filepath.ToSlash(l.folder) + "/"
	}
	return l.server() + "/" + l.bucket + "/" + l.prefix
}
