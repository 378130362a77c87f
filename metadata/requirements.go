package metadata

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"strings"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// Require refuses a broker that enforces less than the cluster requires. If it
// enforces more, the cluster requires that of every broker that starts later.
func (s AccessStore) Require(ctx context.Context, broker access.Requirements) error {
	var names, flags []string
	err := s.Change(ctx, func(policy *access.Policy) (change model.AccessChange) {
		required := policy.Requirements()
		if names, flags = required.Unmet(broker); len(names) > 0 {
			return change
		}
		// What was only inferred from the ACLs is written down too, or it would go with the last of them.
		recorded := cmp.Or(policy.Required, &access.Requirements{})
		if raised := required.RaisedTo(broker); !reflect.DeepEqual(raised, *recorded) {
			change.Put.Required = &raised
		}
		return change
	})
	if err == nil && len(names) > 0 {
		return fmt.Errorf("%w: start it with %s; or, to change that on purpose, first run "+
			"'varve cluster stop-requiring %s'", model.ErrLessSecure, strings.Join(flags, ", and "), strings.Join(names, " "))
	}
	return err
}

// StopRequiring drops the requirements of those names, and returns those that are left.
func (s AccessStore) StopRequiring(ctx context.Context, names ...string) (left access.Requirements, err error) {
	err = s.Change(ctx, func(policy *access.Policy) model.AccessChange {
		left = policy.Requirements().Without(names...)
		return model.AccessChange{Put: access.State{Required: &left}}
	})
	return left, err
}

// HoldsCluster reports whether a broker or a restore has ever set this database up.
func (s IdentityStore) HoldsCluster(ctx context.Context) (holds bool, err error) {
	if err := s.pool.QueryRow(ctx, `SELECT to_regclass('varve_migrations') IS NOT NULL`).Scan(&holds); err != nil {
		return false, fmt.Errorf("look at the database: %w", err)
	}
	return holds, nil
}
