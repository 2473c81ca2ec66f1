# SPDX-License-Identifier: MIT
# The Container Device Interface: --device gpushare/pool=0 passes /dev/gpushare to a container.
cdiVersion: "0.5.0"
kind: gpushare/pool
devices:
  - { name: "0", containerEdits: { deviceNodes: [{ path: /dev/gpushare }] } }
  - { name: "1", containerEdits: { deviceNodes: [{ path: /dev/gpushare1 }] } }
  - { name: "2", containerEdits: { deviceNodes: [{ path: /dev/gpushare2 }] } }
  - { name: "3", containerEdits: { deviceNodes: [{ path: /dev/gpushare3 }] } }
  - { name: "4", containerEdits: { deviceNodes: [{ path: /dev/gpushare4 }] } }
  - { name: "5", containerEdits: { deviceNodes: [{ path: /dev/gpushare5 }] } }
  - { name: "6", containerEdits: { deviceNodes: [{ path: /dev/gpushare6 }] } }
  - { name: "7", containerEdits: { deviceNodes: [{ path: /dev/gpushare7 }] } }
  - { name: "8", containerEdits: { deviceNodes: [{ path: /dev/gpushare8 }] } }
  - { name: "9", containerEdits: { deviceNodes: [{ path: /dev/gpushare9 }] } }
  - { name: "10", containerEdits: { deviceNodes: [{ path: /dev/gpushare10 }] } }
  - { name: "11", containerEdits: { deviceNodes: [{ path: /dev/gpushare11 }] } }
  - { name: "12", containerEdits: { deviceNodes: [{ path: /dev/gpushare12 }] } }
  - { name: "13", containerEdits: { deviceNodes: [{ path: /dev/gpushare13 }] } }
  - { name: "14", containerEdits: { deviceNodes: [{ path: /dev/gpushare14 }] } }
  - { name: "15", containerEdits: { deviceNodes: [{ path: /dev/gpushare15 }] } }
