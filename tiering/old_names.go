package tiering

// Serial is the old name of TransactionSerial.
type Serial = TransactionSerial
