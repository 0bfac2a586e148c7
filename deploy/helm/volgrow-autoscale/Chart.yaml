apiVersion: v2
name: volgrow-autoscale
description: Grows PersistentVolumeClaims before they fill, and exports their state
version: 0.2.0
appVersion: 0.2.0
