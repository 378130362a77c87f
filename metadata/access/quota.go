package access

// These are the keys of the quotas that Varve enforces, in bytes a second on each broker.
const (
	ProduceRate = "producer_byte_rate"
	FetchRate   = "consumer_byte_rate"
)

// Kind is how an entity names a user, or a client id. The numbers are stored.
type Kind int16

// The kinds, from the least specific.
const (
	Absent  Kind = 0
	Default Kind = 1
	Named   Kind = 2
)

// Entity is whom a quota is for. A name is empty unless its kind is Named.
type Entity struct {
	UserKind   Kind   `json:"user_kind"`
	User       string `json:"user"`
	ClientKind Kind   `json:"client_kind"`
	ClientID   string `json:"client_id"`
}

// Quota is one rate of one entity.
type Quota struct {
	Entity
	Key  string `json:"key"`
	Rate int64  `json:"rate"`
}

type quotaKey struct {
	Entity
	key string
}

// QuotaFor returns the rate that applies to a client by Kafka's order of precedence, or 0 if none does. All clients
// that get the same sharers share that rate. For example, a quota that names no client id is shared by all of a user's
// client ids.
func (p *Policy) QuotaFor(key, user, clientID string) (rate int64, sharers Entity) {
	if len(p.rates) == 0 {
		return 0, Entity{}
	}
	for userKind := Named; userKind >= Absent; userKind-- {
		for clientKind := Named; clientKind >= Absent; clientKind-- {
			entity := Entity{UserKind: userKind, ClientKind: clientKind}
			entity.User = nameIf(userKind == Named, user)
			entity.ClientID = nameIf(clientKind == Named, clientID)
			if rate := p.rates[quotaKey{entity, key}]; rate > 0 {
				entity.User = nameIf(userKind != Absent, user)
				entity.ClientID = nameIf(clientKind != Absent, clientID)
				return rate, entity
			}
		}
	}
	return 0, Entity{}
}

func nameIf(wanted bool, name string) string {
	if wanted {
		return name
	}
	return ""
}
