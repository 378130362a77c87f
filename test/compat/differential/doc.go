// Package differential sends the same scripted requests to Apache Kafka and to Varve, at every version that both offer,
// and compares the answers.
//
// A case is a name and a function, added in the file of its API:
//
//	c.add("unknown topic", func(s *script) {
//		s.ask(fetch(s.missingTopic(), 0))
//	}).since(13)
//
// The function runs once for each broker and version. At its last version it also runs through a Varve broker that
// leads nothing, in another zone than the leader. Answers to s.ask are compared; s.must only prepares. A difference
// fails the suite unless docs/reference/compatibility.md lists it, and so does a listed one that does not occur.
package differential
