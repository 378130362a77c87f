package auth

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"regexp"
	"testing"

	"github.com/varvelog/varve/metadata/access"
)

func authenticator(t testing.TB) *Authenticator {
	credentials, err := access.CredentialsFor("a,b=c", "pencil")
	if err != nil {
		t.Fatal(err)
	}
	policy := access.NewPolicy(access.State{Credentials: credentials})
	return NewAuthenticator(Settings{}, func() *access.Policy { return policy }, []byte("secret"), nil)
}

var serverFirst = regexp.MustCompile(`^r=(mine.+),s=(.+),i=4096$`)

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

func TestFinalMessageMayRepeatOnlyTheClientsNonce(t *testing.T) {
	a := authenticator(t)
	for prefix, want := range map[string]bool{"": true, "mine": true, "other": false} {
		const bare = "n=a=2Cb=3Dc,r=mine"
		exchange := a.newExchange(ScramSHA256)
		first, err := exchange(t.Context(), []byte("n,,"+bare))
		if err != nil {
			t.Fatal(err)
		}
		parts := serverFirst.FindStringSubmatch(string(first.Reply))
		salt, _ := base64.StdEncoding.DecodeString(parts[2])
		salted, _ := access.SHA256.SaltPassword("pencil", salt, 4096)
		final := "c=biws,r=" + prefix + parts[1]
		proof := mac(salted, "Client Key")
		stored := sha256.Sum256(proof)
		subtle.XORBytes(proof, proof, mac(stored[:], bare+","+string(first.Reply)+","+final))

		last, err := exchange(t.Context(), base64.StdEncoding.AppendEncode([]byte(final+",p="), proof))
		if last.Done != want || (err == nil) != want || last.User != "a,b=c" {
			t.Errorf("with %q before the nonce: %+v, %v", prefix, last, err)
		}
	}
}

func TestAnUnknownUserHasASteadySaltOfItsOwn(t *testing.T) {
	saltOf := func(user string) string {
		first, err := authenticator(t).newExchange(ScramSHA512)(t.Context(), []byte("n,,n="+user+",r=mine"))
		if err != nil {
			t.Fatal(err)
		}
		return serverFirst.FindStringSubmatch(string(first.Reply))[2]
	}
	if first, again, other := saltOf("x"), saltOf("x"), saltOf("y"); first != again || first == other {
		t.Errorf("the salts of x, x and y are %s, %s and %s", first, again, other)
	}
}

func FuzzNoMessagesLogInWithoutTheNonce(f *testing.F) {
	a := authenticator(f)
	f.Add("n,,n=a=2Cb=3Dc,r=mine", "c=biws,r=mine,p=AAAA")
	f.Add("y,a=x,n=x,r=r,tokenauth=true", "c=,r=,p=")
	f.Fuzz(func(t *testing.T, first, final string) {
		exchange := a.newExchange(ScramSHA256)
		progress, err := exchange(t.Context(), []byte(first))
		if err == nil && !progress.Done {
			progress, _ = exchange(t.Context(), []byte(final))
		}
		if progress.Done {
			t.Error("it logged in")
		}
	})
}
