package segment

// LargeBytes is the size from which a checkpoint's segment is never merged. Checkpoints keep such segments out of the
// packs of smaller ones, since a merge rewrites whole packs.
const LargeBytes = 4 << 20
