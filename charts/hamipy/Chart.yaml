apiVersion: v2
name: hamipy
description: Enforces the GPU limits that HAMi, Volcano, HAMi's DRA driver or KAI give to pods
type: application
version: 0.2.0
appVersion: 0.2.0
