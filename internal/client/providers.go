package client

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/varvelog/varve/base/certs"
)

// reference is how a setting of a Kafka client names a value that is kept elsewhere: ${PROVIDER:KEY} or
// ${PROVIDER:PATH:KEY}.
var reference = regexp.MustCompile(`\$\{([^}:]*):(?:([^}]*):)?([^}:]*)\}`)

// unresolved matches a value that is nothing but a placeholder, as a template for Spring or envsubst has.
var unresolved = regexp.MustCompile(`^\$\{[^}]*\}$`)

// usualProviders are Kafka's own providers, by the names that they have when a file declares none.
var usualProviders = map[string]string{
	"env": "EnvVarConfigProvider", "file": "FileConfigProvider",
	"dir": "DirectoryConfigProvider", "directory": "DirectoryConfigProvider",
}

// expand replaces the references in a value of the named setting. As in Kafka, text that names no provider stays
// as it is, and what a provider gives is not expanded again. The first failure is kept in file.err.
func (file *settings) expand(name, value string) string {
	fail := func(err error) {
		if file.err == nil {
			file.err = fmt.Errorf("%s: %w", name, err)
		}
	}
	replaced := false
	expanded := reference.ReplaceAllStringFunc(value, func(text string) string {
		parts := reference.FindStringSubmatch(text)
		class := file.providerClass(parts[1])
		if class == "" {
			return text
		}
		provided, err := provide(class, parts[2], parts[3])
		if err != nil {
			fail(err)
		}
		replaced = true
		return provided
	})
	if !replaced && unresolved.MatchString(value) {
		fail(errors.New("the value is a placeholder that nothing fills in; write the value itself, or ${env:NAME}"))
	}
	return expanded
}

// providerClass returns the last part of the name of a provider's Java class, or "" if there is no such provider.
func (file *settings) providerClass(provider string) string {
	if class := strings.TrimSpace(file.values["config.providers."+provider+".class"]); class != "" {
		return class[strings.LastIndex(class, ".")+1:]
	}
	return usualProviders[provider]
}

func provide(class, path, key string) (string, error) {
	switch class {
	case "EnvVarConfigProvider":
		if value := os.Getenv(key); value != "" {
			return value, nil
		}
		return "", fmt.Errorf("the variable %.80q is not set", key)
	case "FileConfigProvider":
		values, err := loadProperties(path)
		if err == nil && values[key] == "" {
			err = fmt.Errorf("%s has no %.80q", path, key)
		}
		return strings.TrimSpace(values[key]), err
	case "DirectoryConfigProvider":
		text, err := certs.ReadText(filepath.Join(path, key))
		return strings.TrimSpace(string(text)), err
	}
	return "", fmt.Errorf("the provider %.80q works only in Java; write the value itself, or ${env:NAME}", class)
}
