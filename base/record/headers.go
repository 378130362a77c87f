package record

// HeaderBytes returns the size of the record's headers as they are encoded.
func (r Record) HeaderBytes() int { return len(r.headers) }

// EachHeader yields the headers without allocating, for a reader that wants only
// the first few of what may be millions. A nil value is null.
func (r Record) EachHeader(yield func(name, value []byte) bool) {
	s, end := scanner{window: r.headers, ended: true}, int64(len(r.headers))
	for left := s.varint(); left > 0 && yield(s.nullableBytes(end), s.nullableBytes(end)); {
		left--
	}
}
