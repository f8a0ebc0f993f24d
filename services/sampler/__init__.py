"""Steps environments with the latest policy and sends the steps to replay."""
