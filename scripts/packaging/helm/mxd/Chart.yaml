apiVersion: v2
name: mxd
description: Independent brokers for the Multiplexer protocol, behind one name
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
