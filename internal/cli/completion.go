package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

// These scripts hold all the words that can be completed, and run nothing. The library's own bash completion runs the
// half-typed line with a flag added, which really executes a line that ends in "--".
const (
	bashCompletion = `_varve_words() {
	case "$1" in
%s	*) return 1 ;;
	esac
}

_varve() {
	local command=varve word current=${COMP_WORDS[COMP_CWORD]}
	for word in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
		_varve_words "$command $word" >/dev/null && command="$command $word"
	done
	COMPREPLY=()
	for word in $(_varve_words "$command"); do
		[[ $word == "$current"* && ($word != -* || $current == -*) ]] && COMPREPLY+=("$word")
	done
	return 0
}

complete -o default -F _varve varve
`
	zshPreamble = "autoload -U +X bashcompinit && bashcompinit\n\n"
)

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print a shell's completion script",
		ArgsUsage: "bash|zsh|fish",
		Description: withExamples("",
			`eval "$(varve completion bash)"    # in ~/.bashrc`,
			`eval "$(varve completion zsh)"     # in ~/.zshrc, after compinit`,
			`varve completion fish > ~/.config/fish/completions/varve.fish`),
		Action: func(c *cli.Context) error {
			script, err := completionScript(c.App, strings.Join(c.Args().Slice(), " "))
			if err == nil {
				_, err = io.WriteString(c.App.Writer, script)
			}
			return err
		},
	}
}

func completionScript(app *cli.App, shell string) (string, error) {
	bash := fmt.Sprintf(bashCompletion, wordCases(app.Name, &cli.Command{Subcommands: app.Commands}))
	switch shell {
	case "bash":
		return bash, nil
	case "zsh":
		return zshPreamble + bash, nil
	case "fish":
		return app.ToFishCompletion()
	default:
		return "", fmt.Errorf("completion needs one of bash, zsh and fish, not %q", shell)
	}
}

// wordCases returns, for a command and each below it, a shell case that prints the words that may follow.
func wordCases(path string, command *cli.Command) string {
	words := []string{"--help"}
	var below strings.Builder
	for _, sub := range command.VisibleCommands() {
		words = append(words, sub.Name)
		below.WriteString(wordCases(path+" "+sub.Name, sub))
	}
	for _, flag := range command.VisibleFlags() {
		if flag != cli.HelpFlag {
			words = append(words, "--"+flag.Names()[0])
		}
	}
	return fmt.Sprintf("\t%q) echo %s ;;\n%s", path, strings.Join(words, " "), &below)
}
