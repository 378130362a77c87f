package group

import (
	"fmt"
	"regexp"
	"regexp/syntax"
)

// maxPatternSize keeps a short pattern such as "a{1000}b{1000}..." from compiling to a hundred megabytes.
const maxPatternSize = 2 * MaxPatternBytes

// CompilePattern compiles a client's RE2 pattern, within limits on its size. The result prefers the longest match, so a
// caller can tell whether it matches a whole name.
func CompilePattern(source string) (*regexp.Regexp, error) {
	if len(source) > MaxPatternBytes {
		return nil, fmt.Errorf("%w: it is longer than %d bytes", ErrInvalidPattern, MaxPatternBytes)
	}
	if tree, err := syntax.Parse(source, syntax.Perl); err == nil && expandedSize(tree) > maxPatternSize {
		return nil, fmt.Errorf("%w: its repetitions make it too large", ErrInvalidPattern)
	}
	expr, err := regexp.Compile(source)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidPattern, err)
	}
	expr.Longest()
	return expr, nil
}

// expandedSize is about the number of instructions that the pattern compiles to.
func expandedSize(tree *syntax.Regexp) int {
	size := 1
	if tree.Op == syntax.OpLiteral {
		size = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		size += expandedSize(sub)
	}
	return size * max(tree.Min, tree.Max, 1)
}
