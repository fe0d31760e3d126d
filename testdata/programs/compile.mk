# Compiles one source several times over: make -j4 -f compile.mk SOURCE=workload.c
OBJECTS = 1.o 2.o 3.o 4.o
all: $(OBJECTS)
$(OBJECTS): FORCE
	$(CC) -O2 -w -c -o $@ $(SOURCE)
FORCE:
