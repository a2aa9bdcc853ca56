apiVersion: v2
name: guestbook
description: A front that passes requests on, and a store that keeps their lines on a volume.
version: 1.0.0
