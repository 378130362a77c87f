// Package security tests TLS, logins and ACLs on brokers in the test's process.
package security
