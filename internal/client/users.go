package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
)

// User is someone who can log in with a password.
type User struct {
	Name       string   `json:"name"`
	Mechanisms []string `json:"mechanisms"`
}

// ListUsers returns the users in the order of their names.
func (c *Client) ListUsers(ctx context.Context) (users []User, err error) {
	request := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	err = askSeed(ctx, c, request, func(resp *kmsg.DescribeUserSCRAMCredentialsResponse) error {
		users = []User{}
		for _, result := range resp.Results {
			user := User{Name: result.User}
			for _, info := range result.CredentialInfos {
				user.Mechanisms = append(user.Mechanisms, access.Mechanism(info.Mechanism).String())
			}
			users = append(users, user)
		}
		return errorOf(resp.ErrorCode, resp.ErrorMessage)
	})
	slices.SortFunc(users, func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
	return users, err
}

// SetPassword gives a user, new or not, a credential of each mechanism. The password is not sent.
func (c *Client) SetPassword(ctx context.Context, name, password string) error {
	for _, m := range access.Mechanisms {
		salt := access.NewSalt()
		salted, err := m.SaltPassword(password, salt, access.MinIterations)
		if err != nil {
			return err
		}
		upsertions := []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			{Name: name, Mechanism: int8(m), Iterations: access.MinIterations, Salt: salt, SaltedPassword: salted},
		}
		if err := c.alterUser(ctx, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: upsertions}); err != nil {
			return err
		}
	}
	return nil
}

// DeleteUser removes a user's credentials. It sends no request about the user's ACLs, which Varve deletes by itself.
func (c *Client) DeleteUser(ctx context.Context, name string) error {
	users, err := c.ListUsers(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, user := range users {
		names = append(names, user.Name)
	}
	found := slices.Index(names, name)
	if found < 0 {
		return notFound("user", name, names, "see 'varve user list'")
	}
	for _, m := range access.Mechanisms {
		if !slices.Contains(users[found].Mechanisms, m.String()) {
			continue
		}
		deletion := []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: name, Mechanism: int8(m)}}
		if err := c.alterUser(ctx, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletion}); err != nil {
			return err
		}
	}
	return nil
}

// alterUser changes one credential, which is all that Kafka takes for a user in one request.
func (c *Client) alterUser(ctx context.Context, req *kmsg.AlterUserSCRAMCredentialsRequest) error {
	return askSeed(ctx, c, req, func(resp *kmsg.AlterUserSCRAMCredentialsResponse) error {
		if len(resp.Results) != 1 {
			return fmt.Errorf("the broker gave %d answers for one user", len(resp.Results))
		}
		return errorOf(resp.Results[0].ErrorCode, resp.Results[0].ErrorMessage)
	})
}
