package record

import "hash/crc32"

// ExtendCRC returns the CRC-32C of some bytes followed by the whole batch, given that of the bytes alone. The batch
// must have been verified: for a large one the result is worked out from its header, without reading the records again.
func (b Batch) ExtendCRC(crc uint32) uint32 {
	const worthTheArithmetic = 16 << 10
	if len(b) < worthTheArithmetic {
		return crc32.Update(crc, castagnoli, b)
	}
	crc = crc32.Update(crc, castagnoli, b[:attributesAt])
	// A CRC is a remainder, so n more bytes multiply it by x^(8n) and add their own.
	const xToThe8 = 1 << (31 - 8)
	for n, power := len(b)-attributesAt, uint32(xToThe8); n > 0; n, power = n/2, multiply(power, power) {
		if n%2 == 1 {
			crc = multiply(crc, power)
		}
	}
	return crc ^ be.Uint32(b[crcAt:])
}

// multiply returns the product of two polynomials modulo Castagnoli's. The top bit is x^0.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.Castagnoli&-(b&1)
	}
	return product
}

// ExtendChecksumOfCRCs returns ChecksumOfCRCs of some batches followed by this one, given that of those alone.
func (b Batch) ExtendChecksumOfCRCs(checksum uint32) uint32 {
	return crc32.Update(checksum, castagnoli, b[crcAt:attributesAt])
}
