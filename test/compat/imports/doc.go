// Package imports moves a real Apache Kafka into Varve by the steps of the migration guide, with Java applications on
// it, and kills each part on the way. Its tests need the integration build tag.
package imports
