package producers

import (
	"iter"
	"slices"
)

const (
	// indexBytes is about what a map takes for one id and its position.
	indexBytes = 32
	// spareBytes is how much unused capacity is not worth giving back.
	spareBytes = 256
)

// list holds one entry for each of its producers, in the order in which they were put. The zero value is empty. The
// entries share one slice, so that the garbage collector has no pointers to follow.
type list struct {
	// data has the entries back to back, with replaced and removed ones between them.
	data []byte
	// positions says where in data each producer's current entry is.
	positions map[int64]int
	// No current entry lies before start.
	start int
	// size counts the bytes of the current entries.
	size int
}

func (l *list) len() int { return len(l.positions) }

// memory returns about how many bytes the list needs.
func (l *list) memory() int { return l.size + l.len()*indexBytes }

// get returns nil if the producer is not in the list. The entry is valid until the list changes.
func (l *list) get(id int64) entry {
	if position, ok := l.positions[id]; ok {
		return firstEntry(l.data[position:])
	}
	return nil
}

// put copies e to the end of the list, in place of its producer's earlier entry.
func (l *list) put(e entry) {
	l.remove(e.id())
	if l.positions == nil {
		l.positions = map[int64]int{}
	}
	l.positions[e.id()] = len(l.data)
	l.data, l.size = append(l.data, e...), l.size+len(e)
}

func (l *list) remove(id int64) {
	e := l.get(id)
	if e == nil {
		return
	}
	delete(l.positions, id)
	if l.size -= len(e); len(l.data) > l.size+l.size/2 {
		l.compact()
	}
}

// oldest returns the entry that was put first, or nil.
func (l *list) oldest() entry {
	for position, e := range l.all() {
		l.start = position
		return e
	}
	return nil
}

// all yields the current entries with their positions, oldest first.
func (l *list) all() iter.Seq2[int, entry] {
	return func(yield func(int, entry) bool) {
		for position := l.start; position < len(l.data); {
			e := firstEntry(l.data[position:])
			if current, ok := l.positions[e.id()]; ok && current == position && !yield(position, e) {
				return
			}
			position += len(e)
		}
	}
}

// compact closes the gaps in data, and gives memory back if the list has shrunk.
func (l *list) compact() {
	// A map never shrinks, so it is replaced along with the data.
	shrunk, positions := cap(l.data) > 3*l.size+spareBytes, l.positions
	if shrunk {
		positions = make(map[int64]int, l.len())
	}
	end := 0
	for _, e := range l.all() {
		positions[e.id()] = end
		end += copy(l.data[end:], e)
	}
	l.data, l.positions, l.start = l.data[:end], positions, 0
	if shrunk {
		l.data = slices.Clone(l.data)
	}
}
