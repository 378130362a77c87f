package gateway

// allAPIs is the dispatch table, which is also what ApiVersions advertises.
// Every range starts at 0, since librdkafka turns features on by finding old
// versions in it, and ends where Apache Kafka 4.4's does. Each row's
// rights are in guards.
func allAPIs() []*api {
	return []*api{
		apiVersionsAPI(),
		metadataAPI(),
		produceAPI(),
		fetchAPI(),
		listOffsetsAPI(),
		offsetForLeaderEpochAPI(),
		initProducerIDAPI(),

		createTopicsAPI(),
		deleteTopicsAPI(),
		deleteRecordsAPI(),
		createPartitionsAPI(),
		describeConfigsAPI(),
		alterConfigsAPI(),
		incrementalAlterConfigsAPI(),
		listConfigResourcesAPI(),
		describeClusterAPI(),
		describeTopicPartitionsAPI(),
		describeLogDirsAPI(),
		alterPartitionReassignmentsAPI(),
		listPartitionReassignmentsAPI(),
		electLeadersAPI(),

		findCoordinatorAPI(),
		joinGroupAPI(),
		syncGroupAPI(),
		heartbeatAPI(),
		leaveGroupAPI(),
		consumerGroupHeartbeatAPI(),
		consumerGroupDescribeAPI(),
		offsetCommitAPI(),
		offsetFetchAPI(),
		offsetDeleteAPI(),
		listGroupsAPI(),
		describeGroupsAPI(),
		deleteGroupsAPI(),

		addPartitionsToTxnAPI(),
		addOffsetsToTxnAPI(),
		txnOffsetCommitAPI(),
		endTxnAPI(),
		describeProducersAPI(),
		describeTransactionsAPI(),
		listTransactionsAPI(),

		saslHandshakeAPI(),
		saslAuthenticateAPI(),
		describeACLsAPI(),
		createACLsAPI(),
		deleteACLsAPI(),
		describeSCRAMCredentialsAPI(),
		alterSCRAMCredentialsAPI(),
		describeClientQuotasAPI(),
		alterClientQuotasAPI(),
	}
}
