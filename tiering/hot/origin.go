package hot

// Object is a journal object. The extents that have their bytes in it share one value.
type Object struct {
	Key string
	// Size is the object's size. A takeover knows only the end of the last batch that it needs, and puts that here.
	Size int64
}

// Origin says where the journal has an extent's bytes, so that a broker in another zone can read them there. It
// describes a whole pointer of the journal, which one or more consecutive extents make up.
//
// In the zero value there is no object. The bytes were then committed inline, or by the first release.
type Origin struct {
	Object *Object
	// Position is where in the object the pointer's first batch begins.
	Position int32
	// Checksum is record.ChecksumOfCRCs of the pointer's batches, and Epoch is their leader epoch.
	Checksum uint32
	Epoch    int32
	// Continues is set in all the pointer's extents but the first.
	Continues bool
}

// SetOrigin gives an origin to all the extents of one pointer.
func SetOrigin(extents []Extent, origin Origin) {
	for i := range extents {
		extents[i].Origin, origin.Continues = origin, true
	}
}
