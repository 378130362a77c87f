package certs

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 4 << 20

// ReadText returns a small text file, such as a PEM file, without its byte order mark.
func ReadText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return readText(file, path)
}

func readText(input io.Reader, name string) ([]byte, error) {
	decoded := transform.NewReader(input, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d bytes", name, maxFileBytes)
	}
	return text, err
}

// ReadSecret returns the one line of input, such as a password. Its errors call input by name.
func ReadSecret(input io.Reader, name string) (string, error) {
	text, err := readText(input, name)
	if err != nil {
		return "", err
	}
	secret := strings.TrimRight(string(text), "\r\n")
	if secret == "" || strings.ContainsAny(secret, "\r\n") {
		return "", fmt.Errorf("%s must hold the secret alone, on one line", name)
	}
	// Neither guess is safe: the space may be part of the secret, or left by an editor or by cmd's echo.
	if secret != strings.TrimSpace(secret) {
		return "", fmt.Errorf("the secret in %s begins or ends with a space; remove it, or give the secret in its "+
			"variable", name)
	}
	return secret, nil
}
