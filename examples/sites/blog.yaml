apiVersion: example.com/v1
kind: Theme
metadata:
  name: calm
spec:
  colour: navy
---
apiVersion: example.com/v1
kind: Site
metadata:
  name: blog
spec:
  theme: calm
  text: Hello
