package vmm

import "amberlab/vmm/network"

type namespace = network.Namespace
