apiVersion: v2
name: volgrow-autoscale
description: Grows PersistentVolumeClaims before they fill, and exports their state
version: 0.1.0
appVersion: 0.1.0
