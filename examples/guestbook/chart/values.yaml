host: guestbook.example.test
# Any image with BusyBox's httpd and wget.
image: busybox:1.37
